-- One thread, and CSV with no quotes.
SET max_threads = 1, max_insert_threads = 1, max_parsing_threads = 1;
SET input_format_parallel_parsing = 0, output_format_parallel_formatting = 0;
SET format_custom_escaping_rule = 'Raw', format_custom_field_delimiter = ',';
