"""Jobs, and how their units go out and their results come back.

lender ──Lend──▶ borrowing ─┐                  ┌─▶ a child
                            ├─▶ books ─▶ lending
submit ────────▶ ledger ────┘                  └─▶ slots
                    ▲                                │
lender ◀─Results─ outbox ◀──────── delivery ◀────────┘
"""
