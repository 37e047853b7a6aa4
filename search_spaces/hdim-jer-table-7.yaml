title: HDIM-JER Table 7 (cost)
family: hdim-jer
preset: paper
seeds: 1
show: [costs]
variants:
  HDIM-JER: {}
