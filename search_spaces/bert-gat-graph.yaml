# The rows of Table 7 that test the paper's main claim, at a fraction of its cost.
title: Bert-GAT's layers and heads
family: bert-gat
preset: paper
variants:
  2 layers, 8 heads: {}
  0 layers: {gat_layers: 0}
  1 layer: {gat_layers: 1}
  0 heads: {heads: 0}
