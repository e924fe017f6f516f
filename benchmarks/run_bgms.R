# Time one fit of an installed bgms, and write its draws for the Python side to score.
# Usage: Rscript run_bgms.R table.csv output_directory variant update_method column_type ...
# For the variant "compare", the first column holds the groups.
arguments <- commandArgs(trailingOnly = TRUE)
output_directory <- arguments[2]
variant <- arguments[3]
update_method <- arguments[4]
types <- arguments[-(1:4)]
table <- as.matrix(read.csv(arguments[1]))
suppressMessages(library(bgms))

options <- switch(variant,
  "plain" = list(),
  "hierarchical" = list(precision_graph_prior = "hierarchical"),
  "impute" = list(na_action = "impute"),
  "beta-bernoulli" = list(edge_prior = beta_bernoulli_prior()),
  "stochastic-block" = list(edge_prior = sbm_prior()),
  "cauchy" = list(interaction_prior = cauchy_prior(1)),
  "beta-prime" = list(interaction_prior = beta_prime_prior(0.5, 0.5)),
  "gamma" = list(precision_scale_prior = gamma_prior(2, 1)),
  "blume-capel" = list(baseline_category = 3),
  "no-selection" = list(edge_selection = FALSE),
  "compare" = list(group_indicator = table[, 1])
)
if (variant == "compare") table <- table[, -1]
colnames(table) <- paste0("v", seq_len(ncol(table)))
common <- list(x = table, variable_type = types, update_method = update_method, chains = 4,
               cores = 2, seed = 1, display_progress = "none", verbose = FALSE)
# Both packages sample this graph prior exactly, and each approximates the hierarchical one.
if (variant != "compare") common$precision_graph_prior <- "joint"
options <- c(options, common[setdiff(names(common), names(options))])
seconds <- system.time(fit <- do.call(if (variant == "compare") bgmCompare else bgm, options))
writeLines(format(seconds[["elapsed"]]), file.path(output_directory, "seconds.txt"))

save_draws <- function(chains, columns, name, factor = 1) {
  draws <- factor * do.call(rbind, chains)[, columns]
  write.csv(draws, file.path(output_directory, paste0(name, ".csv")), row.names = FALSE)
}
raw <- fit$raw_samples
if (variant == "compare") {
  save_draws(raw$indicator, grep("pairwise", raw$parameter_names$indicators), "indicators")
} else {
  # bgms sorts the edges of a mixed model by kind, and names the discrete end first.
  ends <- combn(colnames(table), 2)
  labels <- raw$parameter_names$pairwise
  order <- pmin(match(paste(ends[1, ], ends[2, ], sep = "-"), labels),
                match(paste(ends[2, ], ends[1, ], sep = "-"), labels), na.rm = TRUE)
  included <- raw$indicator
  if (variant == "no-selection") included <- lapply(raw$pairwise, function(x) x * 0 + 1)
  save_draws(included, order, "indicators")
  # For a Gaussian model its raw draws are entries of the precision matrix.
  save_draws(raw$pairwise, order, "weights", if (all(types == "continuous")) -1 / 2 else 1)
}
