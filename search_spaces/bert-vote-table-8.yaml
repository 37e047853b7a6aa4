title: Bert-Vote Table 8 (lighter encoders)
family: bert-gat
preset: paper
show: [costs]
variants:
  BERT: {}
  DistilBERT: {encoder: distilbert/distilbert-base-uncased}
  TinyBERT: {encoder: huawei-noah/TinyBERT_General_4L_312D}
  ALBERT: {encoder: albert/albert-base-v2}
published: {BERT: 92.3, DistilBERT: 89.1, TinyBERT: 87.7, ALBERT: 85.9}
published_on: SemEval test
