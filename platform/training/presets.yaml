# Settings that a preset omits have the defaults in docs/settings.md.

# MiniLM-L6, for a few CPU cores.
cpu:
  hdim-jer: &cpu-joint
    epochs: 6
    encoder_rate: 3.0e-4
    head_rate: 1.2e-3
    batch_pieces: 704
    train_vocabulary: false
    threshold: 0.5
  atgcn: *cpu-joint
  r-bert: &cpu-pairs {epochs: 4, encoder_rate: 1.5e-4, head_rate: 5.0e-4, batch_pieces: 1024}
  bert-gat: *cpu-pairs
  techniques: &cpu-techniques
    epochs: 2
    encoder_rate: 2.0e-4
    head_rate: 4.0e-3
    batch_pieces: 1024
    train_vocabulary: false

# For the quickstart: the same encoder, with short trainings.
quick:
  hdim-jer: &quick-joint
    epochs: 2
    encoder_rate: 4.0e-4
    head_rate: 2.0e-3
    batch_pieces: 384
    train_vocabulary: false
  atgcn: {<<: *quick-joint, epochs: 1, train_share: 0.5}
  r-bert: &quick-pairs {<<: *quick-joint, epochs: 1, head_rate: 1.0e-3, reach: 12, train_share: 0.25}
  bert-gat: *quick-pairs
  techniques: {<<: *cpu-techniques, epochs: 1}

# MiniLM-L12, with entity replacement.
small:
  hdim-jer: &small-joint
    <<: *cpu-joint
    encoder: sentence-transformers/all-MiniLM-L12-v2
    epochs: 7
    encoder_rate: 2.0e-4
    swap_names: 0.1
    threshold: 0.4
  atgcn: *small-joint
  r-bert: *cpu-pairs
  bert-gat: *cpu-pairs
  techniques: *cpu-techniques

# RoBERTa-base, for a GPU.
base:
  hdim-jer: &base-joint
    encoder: FacebookAI/roberta-base
    epochs: 20
    encoder_rate: 5.0e-5
    head_rate: 5.0e-4
    context: 128
    document_level: true
  atgcn: *base-joint
  r-bert: &base-pairs
    encoder: FacebookAI/roberta-base
    epochs: 5
    encoder_rate: 3.0e-5
    head_rate: 1.0e-4
    batch_pieces: 1024
    negatives: 1.0
  bert-gat: *base-pairs
  # Always a small encoder, because it runs beside the extractor.
  techniques: &gpu-techniques
    <<: *cpu-techniques
    epochs: 6
    batch_pieces: 4096

# RoBERTa-base, with few enough epochs to run without a GPU.
best:
  hdim-jer: &best-joint
    <<: *base-joint
    epochs: 5
    swap_names: 0.1
    encoder_rate: 7.0e-5
    head_rate: 7.0e-4
    batch_pieces: 768
    train_vocabulary: false
    threshold: 0.5
  atgcn: *best-joint
  r-bert: &best-pairs
    encoder: FacebookAI/roberta-base
    epochs: 2
    encoder_rate: 5.0e-5
    head_rate: 5.0e-4
    batch_pieces: 768
    train_vocabulary: false
    negatives: 0.25
    reach: 16
  bert-gat: *best-pairs
  techniques: *gpu-techniques

# The closest match to each paper. The pages under docs/ list the differences.
paper:
  hdim-jer:
    encoder: google-bert/bert-base-cased
    nodes: tokens
    word_shapes: false
    width: 600
    rank: 150
    dropout: 0.2
    epochs: 30
    encoder_rate: 5.0e-5
    head_rate: 1.0e-3
    decay: halving
  atgcn:
    encoder: google-bert/bert-base-uncased
    contextual: false
    word_shapes: false
    parts_of_speech: true
    dependencies: true
    width: 512
    dropout: 0.5
    epochs: 30
    batch_pieces: 1536
    encoder_rate: 1.0e-3
    head_rate: 1.0e-3
  r-bert: &paper-pairs
    encoder: google-bert/bert-base-uncased
    word_shapes: false
    typed_markers: false
    reach: 62
    width: 768
    epochs: 5
    encoder_rate: 3.0e-5
    head_rate: 1.0e-4
    negatives: 1.0
  bert-gat: *paper-pairs
  techniques: *gpu-techniques
