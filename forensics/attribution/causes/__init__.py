"""The mechanisms, one module for each cause. Decoding has three: limits, grammars, sampling."""
