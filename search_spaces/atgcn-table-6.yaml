title: ATGCN Table 6 (GCN depth)
family: atgcn
preset: paper
seeds: 5
variants:
  2 layers: {}
  1 layer: {gcn_layers: 1}
  3 layers: {gcn_layers: 3}
published: {2 layers: 64.7, 1 layer: 59.7, 3 layers: 58.5}
published_on: NYT, whose training set is unavailable
