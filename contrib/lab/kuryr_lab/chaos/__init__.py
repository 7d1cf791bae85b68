"""`lab chaos`: pods churn while services die, and a checker that shares no code with the product looks on."""
