"""The order in which mechanisms are tried. The first that fits explains the problem."""

from forensics.attribution.causes import (
    application,
    grammar,
    limits,
    model,
    parser,
    sampler,
    tool,
    undetermined,
)
from forensics.attribution.causes.template import copied, lost, refusals

MECHANISMS = (
    # What the server said when it refused.
    parser.no_parser,
    application.budget_beyond_context,
    application.invalid_schema,
    application.impossible_tool_choice,
    limits.cut_call_replayed,
    application.broken_history,
    copied.call_id_format,
    grammar.speculation_with_grammar,
    grammar.grammar_refuses_schema,
    # Flaws of the prompt that the output copies. They come first because they make good
    # parsers and sound models fail.
    copied.arguments_encoded_twice,
    copied.misprinted_call_copied,
    copied.thinking_left_open,
    application.system_prompt_teaches_format,
    copied.teaches_another_format,
    copied.stray_markup_copied,
    copied.repr_in_prompt,
    # A model that cannot see its tools runs into every limit there is.
    lost.prompt_cut_by_context,
    lost.tools_not_rendered,
    lost.no_generation_prompt,
    # How generation ended. The limit comes last, since it is also a symptom of the others.
    grammar.endless_whitespace,
    limits.end_token_missed,
    limits.special_tokens_stripped,
    grammar.response_format_blocks_calls,
    sampler.sampling_derails_output,
    limits.cut_by_token_limit,
    limits.cut_by_stop_string,
    # Between the text and the client, from the most specific fault to the least.
    grammar.grammar_of_another_format,
    parser.wrong_parser,
    parser.swallowed_by_reasoning,
    parser.made_up_call,
    parser.marker_inside_value,
    parser.value_converted,
    parser.broken_by_streaming,
    parser.extracted_wrongly,
    # The text is wrong in itself. Who made it so?
    tool.upstream_error,
    lost.tool_results_dropped,
    lost.history_dropped,
    lost.schema_lost,
    lost.thinking_stripped,
    application.contradictory_schema,
    grammar.forced_call,
    grammar.one_call_allowed,
    grammar.grammar_distorts_value,
    sampler.sampling_spoils_copy,
    application.stale_tool_name,
    application.orphan_tool_message,
    application.schema_drift,
    refusals.schema_not_taken,
    refusals.rendering_raises,
    application.request_refused,
    undetermined.raw_output_not_logged,
    undetermined.format_unknown,
    undetermined.end_of_output_unknown,
    grammar.constraint_not_enforced,
    undetermined.sampling_or_model,
    undetermined.never_answered,
    # Nothing else explains it.
    model.foreign_format,
    model.malformed_call,
    model.unknown_tool,
    model.schema_violation,
    model.wrong_choice_of_tool,
    model.wrong_value,
    model.no_call_made,
    model.user_not_asked,
    model.needless_call,
    model.broken_rule,
    tool.tool_rejects_call,
    undetermined.unexplained,
)

BY_SLUG = {mechanism.slug: mechanism for mechanism in MECHANISMS}
