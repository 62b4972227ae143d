-- Settings, and the input as a view with the same 64-bit columns that bidtally's config declares.
SET enable_progress_bar = false;
SET preserve_insertion_order = false;

CREATE TEMP VIEW input AS
FROM read_json(
    getvariable('records'),
    format = 'newline_delimited',
    columns = {
        ImpField1: 'UBIGINT',
        ImpField2: 'UBIGINT',
        ImpField3: 'UBIGINT',
        Bids: 'STRUCT(BidField1 UBIGINT, BidField2 UBIGINT)[]'
    }
);
