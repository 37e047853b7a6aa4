# The paper's baseline, NER4CTI (86.9), is not implemented. The test compares with the span form.
title: HDIM-JER Table 9 (significance)
family: hdim-jer
preset: paper
variants:
  HDIM-JER: {}
  span form: {nodes: spans}
published: {HDIM-JER: 88.7}
published_on: its private threat corpus
