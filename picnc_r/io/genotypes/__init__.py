"""Genotypes from VCF, PLINK, HapMap, DArT and tables of calls, as blocks of markers."""
