package cluster

import (
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
)

// Program cleans up after a program, also when it fails or is interrupted.
type Program struct {
	mutex    sync.Mutex
	cleanups []func()
	closing  sync.Mutex
}

// NewProgram returns a Program that ends on SIGINT or SIGTERM.
func NewProgram() *Program {
	p, signals := &Program{}, make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		p.Close()
		os.Exit(130)
	}()
	return p
}

// Helper implements T.
func (*Program) Helper() {}

// Fatalf cleans up and exits.
func (p *Program) Fatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	p.Close()
	os.Exit(1)
}

// Cleanup implements T.
func (p *Program) Cleanup(do func()) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.cleanups = append(p.cleanups, do)
}

// TempDir implements T.
func (p *Program) TempDir() string {
	dir := Must(os.MkdirTemp("", "plumb-"))(p)
	p.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// Close runs the cleanups so far, last first. More may be added afterwards.
func (p *Program) Close() {
	p.closing.Lock()
	defer p.closing.Unlock()
	p.mutex.Lock()
	cleanups := p.cleanups
	p.cleanups = nil
	p.mutex.Unlock()
	for _, do := range slices.Backward(cleanups) {
		do()
	}
}
