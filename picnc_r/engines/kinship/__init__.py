"""VanRaden's and Vitezica's relationship matrices, summed over blocks of markers."""
