"""The example that opens each command's help. A test runs them all, in this order."""

EXAMPLES = {
    "demo": """
        # See what fastagg does.
        fastagg demo
        # Write a made-up table, on which the other commands' examples run.
        fastagg demo --sample people.csv
    """,
    "release": """
        # Replace each row's "spend" by the mean of a bag of 20 or more rows.
        fastagg release people.csv --label spend -k 20 -o release.csv
        # The same, with noise that gives a guarantee of privacy.
        fastagg release people.csv --label spend -k 20 \\
            --epsilon 1 --bounds 0 200 -o private.csv
    """,
    "audit": """
        # Check a release, and write a page for a privacy officer.
        fastagg audit private.csv -o audit.html
        # Also measure it against the true labels. Keep this page to yourself.
        fastagg audit private.csv --original people.csv -o owner.html
    """,
    "fit": """
        # Fit a linear model to a release.
        fastagg fit release.csv -o model.json
    """,
    "predict": """
        # Add the model's prediction to each row of a table.
        fastagg predict model.json people.csv -o predictions.csv
    """,
    "score": """
        # Check a model on a release that it was not fitted to.
        fastagg score model.json private.csv
    """,
    "export": """
        # Write a model as SQL, to predict inside a database.
        fastagg export model.json -o model.sql
    """,
    "compare": """
        # See what bags of 10 and of 50 rows would cost a model of "spend".
        fastagg compare people.csv --label spend -k 10,50 --repeats 2
    """,
    "ledger": """
        # Make a ledger, release through it, and see what it has recorded.
        fastagg ledger spend-ledger --create
        fastagg release people.csv --label spend -k 20 \\
            --ledger spend-ledger --key id -o monday.csv
        fastagg ledger spend-ledger
    """,
    "pick": """
        # Choose about one row in 20 to be labelled.
        fastagg pick people.csv --id id --drop spend -k 20 \\
            -o questions.csv --plan plan.parquet
    """,
    "join": """
        # answers.csv is the questions from pick, with a column "spend" added.
        fastagg join plan.parquet answers.csv --label spend -o joined.csv
    """,
    "compile": """
        # Run this once after installing, as in a Dockerfile.
        fastagg compile
    """,
}
