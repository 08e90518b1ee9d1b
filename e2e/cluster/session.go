package cluster

import (
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"
)

// T is the part of testing.T that the harness needs. Session is the same for a program.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
	TempDir() string
}

// Check stops on an error.
func Check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Must is Check for a call with a result: Must(os.ReadFile(name))(t).
func Must[V any](value V, err error) func(T) V {
	return func(t T) V {
		t.Helper()
		Check(t, err)
		return value
	}
}

// Await polls until check returns nil, and stops with its last error otherwise.
func Await(t T, timeout time.Duration, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(timeout); ; time.Sleep(100 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", timeout, err)
		}
	}
}

// Session cleans up after a program, also when it fails or is interrupted.
type Session struct {
	mutex    sync.Mutex
	cleanups []func()
	closing  sync.Mutex
}

// NewSession returns a session that ends the program on SIGINT or SIGTERM.
func NewSession() *Session {
	s, signals := &Session{}, make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		s.Close()
		os.Exit(130)
	}()
	return s
}

// Helper implements T.
func (*Session) Helper() {}

// Fatalf cleans up and exits.
func (s *Session) Fatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	s.Close()
	os.Exit(1)
}

// Cleanup implements T.
func (s *Session) Cleanup(do func()) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.cleanups = append(s.cleanups, do)
}

// TempDir implements T.
func (s *Session) TempDir() string {
	dir := Must(os.MkdirTemp("", "plumb-"))(s)
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// Close runs the cleanups so far, last first. The session may be used again.
func (s *Session) Close() {
	s.closing.Lock()
	defer s.closing.Unlock()
	s.mutex.Lock()
	cleanups := s.cleanups
	s.cleanups = nil
	s.mutex.Unlock()
	for _, do := range slices.Backward(cleanups) {
		do()
	}
}
