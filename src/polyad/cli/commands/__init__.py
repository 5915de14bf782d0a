"""The arguments and help of each command. A command imports its work only when it runs."""
