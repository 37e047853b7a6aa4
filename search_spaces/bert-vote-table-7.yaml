title: Bert-Vote Table 7 (parts of Bert-GAT)
family: bert-gat
preset: paper
variants:
  2 layers, 8 heads: {}
  0 layers: {gat_layers: 0}
  1 layer: {gat_layers: 1}
  3 layers: {gat_layers: 3}
  0 heads: {heads: 0}
  2 heads: {heads: 2}
  4 heads: {heads: 4}
  12 heads: {heads: 12}
  padded to 512: {padding: 512}
  entities masked: {mask_entities: true}
published:
  "2 layers, 8 heads": 92.3
  0 layers: 89.4
  1 layer: 91.4
  3 layers: 92.2
  0 heads: 91.8
  2 heads: 92.0
  4 heads: 92.1
  12 heads: 92.3
  padded to 512: 91.7
  entities masked: 87.8
published_on: SemEval test
