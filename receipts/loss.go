package receipts

// The metrics of a quantization's loss against its source. Lower is better in both.
const (
	KLDivergence = "kl_divergence"
	Perplexity   = "perplexity"
)

// Observations that a receipt of speed carries about its model file.
const (
	// ObservedBitsPerWeight is the size of the file's tensors over their elements.
	ObservedBitsPerWeight = "bits_per_weight"
	// ObservedLossReceipts lists the IDs of the receipts that hold the file's
	// loss. A file is scored once, so they may belong to an earlier run.
	ObservedLossReceipts = "loss_receipts"
	// ObservedSLO is the limit that a server's sweep sets on the receipt's metric.
	ObservedSLO = "slo"
	// ObservedFitted is true if benchd chose n_gpu_layers, as "fit" asks it to.
	ObservedFitted = "layers_fitted"
	// ObservedExpertsFitted is the same for n_cpu_moe.
	ObservedExpertsFitted = "experts_fitted"
)

// LossReceipts returns the IDs under ObservedLossReceipts.
func (r Receipt) LossReceipts() (ids []string) {
	listed, _ := r.Observations[ObservedLossReceipts].([]any)
	for _, item := range listed {
		if id, ok := item.(string); ok {
			ids = append(ids, id)
		}
	}
	return ids
}

// MeaninglessLoss is the warning that goes with any loss of a model with
// random weights. Its wording may change.
const MeaninglessLoss = "loss on random weights is meaningless, and says nothing about a trained model"
