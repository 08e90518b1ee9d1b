package main

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
)

// progress draws a bar on standard error, if that is a terminal.
type progress struct {
	label string
	total int64
	done  atomic.Int64
	shown bool
}

func newProgress(label string, total int) *progress {
	return &progress{label: label, total: int64(total), shown: isTerminal(os.Stderr)}
}

func (p *progress) advance() {
	const width = 40
	if done := p.done.Add(1); p.shown {
		fmt.Fprintf(os.Stderr, "\r%s [%-*s] %d/%d", p.label, width, strings.Repeat("=", int(done*width/p.total)), done, p.total)
	}
}

func (p *progress) clear() {
	if p.shown {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}
