"""What every layer needs: errors, option types, the cache, messages and memory limits."""
