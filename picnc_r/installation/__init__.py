"""Check and complete an installation."""
