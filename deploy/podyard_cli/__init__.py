"""The `podyard` command. Each command is a thin call into what lies below."""
