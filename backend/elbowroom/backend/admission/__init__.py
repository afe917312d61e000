"""The admission webhook, which turns a labelled pod into a borrower."""
