"""Text processing: sentence splitting, words, tokenization, syntax and indicator patterns."""
