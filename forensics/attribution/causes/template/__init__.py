"""The prompt lost, mangled or mis-taught something, and the output shows the damage.

`refusals`: no prompt could be built. `copied`: the output copies a flaw of the prompt.
`lost`: the output lacks what the prompt lacks. `retold`: the history is there, in another shape.
`blame` words the evidence and the fix for all.
"""
