"""The only importer of rpy2. R starts at the first call, never at import."""
