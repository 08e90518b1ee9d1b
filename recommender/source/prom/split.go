package prom

import (
	"cmp"
	"context"
	"errors"
)

const (
	// allEndings are the characters with which a Kubernetes name can end.
	allEndings = "0123456789abcdefghijklmnopqrstuvwxyz"
	// shortestSpan is where halving the time stops helping, in seconds.
	shortestSpan = 600
)

// splitter runs one kind of query in parts that the server accepts, and remembers
// how small they had to be.
type splitter struct {
	span    int64 // longest that may work; zero before any refusal
	endings int
}

// run halves a part, by time or by name, for as long as the server refuses it.
// Parts of the same names come in the order of time.
func (s *splitter) run(p part, ask func(part) error) error {
	span, endings := p.to-p.from, cmp.Or(p.endings, allEndings)
	byTime, byName := s.span > 0 && span > s.span, s.endings > 0 && len(endings) > s.endings
	if !byTime && !byName {
		err := ask(p)
		refusal, refused := errors.AsType[tooLarge](err)
		switch {
		case !refused, span <= shortestSpan && len(endings) == 1:
			return err
		case len(endings) > 1 && (refusal.series || span <= shortestSpan):
			s.endings, byName = (len(endings)+1)/2, true
		default:
			s.span = (span + 1) / 2
		}
	}
	first, second := p, p
	if byName {
		first.endings, second.endings = endings[:len(endings)/2], endings[len(endings)/2:]
	} else {
		first.to, second.from = p.from+span/2, p.from+span/2
	}
	if err := s.run(first, ask); err != nil {
		return err
	}
	return s.run(second, ask)
}

// instant evaluates an expression at the end of each piece of a part.
func (c *Client) instant(ctx context.Context, s *splitter, p part, expr func(part) string, each func(*series)) error {
	return s.run(p, func(p part) error { return c.query(ctx, expr(p), 0, p.to, 0, each) })
}

// stepped evaluates an expression at the multiples of step within a part. They
// are the same however it is split, and whenever it is asked.
func (c *Client) stepped(ctx context.Context, s *splitter, p part, step int64, expr func(part) string, each func(*series)) error {
	return s.run(p, func(p part) error {
		first := (p.from/step + 1) * step
		if first > p.to {
			return nil
		}
		return c.query(ctx, expr(p), first, p.to/step*step, step, each)
	})
}
