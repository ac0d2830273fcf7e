"""The package behind scripts/compare-lan. The other scripts that need a LAN use its parts."""
