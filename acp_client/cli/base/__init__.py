"""What every subcommand needs: output, exit statuses, tables and JSON records."""
