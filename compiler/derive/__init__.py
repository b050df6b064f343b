"""From a system to the formulas of its kernels and relations."""
