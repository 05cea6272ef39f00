"""Genotypes from VCF, PLINK, HapMap and numeric tables, as blocks of markers."""
