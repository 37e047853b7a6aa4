"""R-BERT, Bert-GAT and Bert-Vote, which classify the relation between two given mentions."""
