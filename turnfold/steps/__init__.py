"""The types that steps are written against. The policy, the memory and the summarizers all build on them."""
