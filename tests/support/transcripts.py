def problems(messages):
    """What a model provider would reject: each tool_use needs its one tool_result, before anything else is said."""
    found, open_calls = [], []
    for message in messages:
        results = [block["tool_use_id"] for block in message.blocks if block["type"] == "tool_result"]
        if (message.role == "tool") != bool(results) or not message.blocks:
            found.append(f"a {message.role} message holds {message.blocks}")
        if results != open_calls[: len(results) or None]:
            found.append(f"{results} came while {open_calls} were open")
        open_calls = open_calls[len(results) :] + [each["ID"] for each in message.blocks if each["type"] == "tool_use"]
        if len(set(open_calls)) < len(open_calls):
            found.append(f"ids repeat in {open_calls}")
    return found + [f"{id} has no result" for id in open_calls]
