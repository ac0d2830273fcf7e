"""scripts/compare: Shoal's speed beside that of llama.cpp and ik_llama.cpp."""
