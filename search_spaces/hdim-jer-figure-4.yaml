title: HDIM-JER Figure 4 (rounds of mean-field)
family: hdim-jer
preset: paper
variants:
  M = 3: {}
  M = 0: {mean_field_rounds: 0}
  M = 1: {mean_field_rounds: 1}
  M = 2: {mean_field_rounds: 2}
  M = 4: {mean_field_rounds: 4}
