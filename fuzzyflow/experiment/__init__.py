"""Running comparisons of pipelines, and analyzing their results."""
