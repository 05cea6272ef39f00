"""Gene models, mutations and their genomic annotations."""
