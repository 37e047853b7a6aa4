# The paper uses a threat corpus and scierc.
title: HDIM-JER Table 10 (second-order parts)
family: hdim-jer
preset: paper
variants:
  HDIM-JER: {}
  -siblings: {siblings: false}
  -grandparents: {grandparents: false}
  -co-parents: {co_parents: false}
  -second order: {mean_field_rounds: 0}
published: {HDIM-JER: 74.3, -siblings: 72.9, -grandparents: 72.4, -co-parents: 70.4, -second order: 68.3}
published_on: SciERC test, by a matching rule that it does not state
