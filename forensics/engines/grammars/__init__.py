"""Grammars for tool calls: what they allow, engines that apply them on a CPU, and their forms
for a live server. Texts are fed byte by byte, so no tokenizer is needed."""
