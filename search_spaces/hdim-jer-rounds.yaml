# The rows of Figure 4 that test the paper's main claim, at a fraction of its cost.
title: HDIM-JER's second order
family: hdim-jer
preset: paper
variants:
  M = 3: {}
  M = 0: {mean_field_rounds: 0}
  M = 1: {mean_field_rounds: 1}
