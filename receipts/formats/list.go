package formats

// A format has a reader for each shape that it comes in. Each reports whether what it was offered is its own.
type format struct {
	// object is offered each JSON object, outermost first.
	object func(*scanner, node) bool
	// header is offered each line that may begin a table, and gives the table its row reader.
	header func(*scanner, *table) bool
	// line is offered each line that is neither JSON nor part of a table.
	line func(*scanner, line) bool
	// end is called when the text ends.
	end func(*scanner)
}

// allFormats lists the formats in the order in which they are asked. Receipt JSON and
// hand-kept JSON have no keys of their own, so readValue tries them when all of these decline.
func allFormats() []format {
	return []format{
		{object: (*scanner).readLlamaObject, header: (*scanner).isLlamaCSV},
		{object: (*scanner).readBenchyObject, header: (*scanner).isBenchy, line: (*scanner).readBenchyFooter},
		{header: (*scanner).isPrinted, line: (*scanner).readHeaderless, end: func(s *scanner) { s.endPrinted(false) }},
		{object: (*scanner).readBatchedObject, header: (*scanner).isBatched},
		{header: (*scanner).isHandKept, end: (*scanner).flushHand},
		{header: (*scanner).isComment, end: (*scanner).flushComment},
		{header: (*scanner).isComparison},
		{object: (*scanner).readServingObject, line: (*scanner).readServingText},
		{line: (*scanner).readLoss, end: (*scanner).endLoss},
		{object: (*scanner).readNVBench},
		{object: (*scanner).readGoogle},
		{object: (*scanner).readHyperfine},
		{object: (*scanner).readPytest},
		{object: (*scanner).readHistoryObject, line: (*scanner).readHistory},
		{line: (*scanner).readBackendOp},
		{object: (*scanner).readGoEvent, line: (*scanner).readGo, end: (*scanner).flushGo},
	}
}
