package receipts

// A Batch is stored whole or not at all, and storing it again adds nothing.
// Every batch carries its run, so batches may arrive in any order.
type Batch struct {
	Run Run `json:"run"`
	// Receipts are sealed.
	Receipts []Receipt `json:"receipts,omitempty"`
	Findings []Finding `json:"findings,omitempty"`
}

// A Finding is a row of ab's report, with the IDs of the receipts that it rests
// on: each side's OK receipts, or its others if it has none.
type Finding struct {
	Comparison        Comparison `json:"comparison"`
	BaseReceipts      []string   `json:"base_receipts"`
	CandidateReceipts []string   `json:"candidate_receipts"`
}
