"""CTranslate2 as a translation engine, and conversion to its model format."""
