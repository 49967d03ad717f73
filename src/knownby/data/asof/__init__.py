"""The as-of engine: aggregate the events that each row could see at its cutoff."""
