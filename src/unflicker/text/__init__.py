"""Language tags, tokenization, sentence segmentation and language identification."""
