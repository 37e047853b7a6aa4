# The number of GCN layers, and of attention heads that build the graph.
family: atgcn
trials: 8
search:
  gcn_layers: {low: 1, high: 3}
  heads: {choices: [1, 2, 4, 8]}
