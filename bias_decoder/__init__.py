"""The C++ transformer with biased beam search, and its Python face."""
