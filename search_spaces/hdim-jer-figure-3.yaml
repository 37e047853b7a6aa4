# The paper uses scierc.
title: HDIM-JER Figure 3 (kinds of error)
family: hdim-jer
preset: paper
show: [errors]
variants:
  HDIM-JER: {}
  -siblings: {siblings: false}
  -grandparents: {grandparents: false}
  -co-parents: {co_parents: false}
  -second order: {mean_field_rounds: 0}
