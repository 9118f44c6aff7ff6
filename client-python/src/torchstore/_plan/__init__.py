"""Which stored bytes go with which memory. A plan touches neither, and knows no transport."""
