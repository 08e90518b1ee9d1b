package kube

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// Mirror keeps its owner's view of a collection up to date. Unlike an informer
// it has no cache of its own: Put and Remove are the cache.
type Mirror[T any] struct {
	Source *Source[T]
	// Lock is held around Put and Remove, and across a whole list, so that no
	// reader sees half of one.
	Lock   sync.Locker
	Put    func(Key, T)
	Remove func(Key)
	// Without says what is lost while an optional collection cannot be read. It is
	// empty for one that the program waits for.
	Without string
	Log     *zap.Logger

	keys      map[Key]struct{}
	synced    chan struct{}
	closeOnce sync.Once
	complaint string
}

// Start mirrors until ctx ends. The channel closes after the first list.
func (m *Mirror[T]) Start(ctx context.Context) <-chan struct{} {
	m.synced = make(chan struct{})
	// The reflector would log each retry; report says it once.
	ctx = logr.NewContext(ctx, logr.Discard())
	reflector := cache.NewReflectorWithOptions((*listWatch[T])(m), &item[T]{}, (*store[T])(m), cache.ReflectorOptions{})
	go func() {
		longest := 10 * time.Second
		if m.Without != "" {
			longest = 2 * time.Minute
		}
		backoff := wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 16, Cap: longest}
		for delay := backoff; ctx.Err() == nil; {
			if err := reflector.ListAndWatchWithContext(ctx); err == nil {
				delay = backoff
			} else if ctx.Err() == nil {
				m.report(err)
			}
			Sleep(ctx, delay.Step())
		}
	}()
	return m.synced
}

// Advice names the usual cause of a failure to read a collection.
func Advice(resource Resource, err error) string {
	switch {
	case apierrors.IsNotFound(err):
		return "the API server does not serve " + resource.String() + "; install its CRD or API service"
	case apierrors.IsForbidden(err):
		return "no permission to read " + resource.String() + "; grant it in RBAC"
	}
	return "cannot read " + resource.String()
}

func (m *Mirror[T]) report(err error) {
	advice := Advice(m.Source.Resource, err)
	if advice == m.complaint {
		return
	}
	m.complaint = advice
	if m.Without != "" {
		m.Log.Info(advice + ". Carrying on without " + m.Without)
	} else {
		m.Log.Error(advice+". Retrying", zap.Error(err))
	}
}

// listWatch is a Mirror as its reflector's source.
type listWatch[T any] Mirror[T]

// IsWatchListSemanticsUnSupported chooses paged lists, which bound memory on
// every Kubernetes version.
func (*listWatch[T]) IsWatchListSemanticsUnSupported() bool { return true }

func (l *listWatch[T]) List(options metav1.ListOptions) (runtime.Object, error) {
	return l.ListWithContext(context.Background(), options)
}

func (l *listWatch[T]) Watch(options metav1.ListOptions) (watch.Interface, error) {
	return l.WatchWithContext(context.Background(), options)
}

func (l *listWatch[T]) ListWithContext(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	list := &metav1.List{}
	var err error
	list.ResourceVersion, err = l.Source.list(ctx, func(i *item[T]) {
		list.Items = append(list.Items, runtime.RawExtension{Object: i})
	})
	return list, err
}

func (l *listWatch[T]) WatchWithContext(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	events, err := l.Source.watch(ctx, l.Source.request().
		Param("watch", "true").
		Param("allowWatchBookmarks", "true").
		Param("resourceVersion", options.ResourceVersion).
		Param("timeoutSeconds", strconv.FormatInt(*options.TimeoutSeconds, 10)))
	if err == nil {
		l.complaint = ""
	}
	return events, err
}

// store is a Mirror as its reflector's destination.
type store[T any] Mirror[T]

func (s *store[T]) Add(object any) error { return s.Update(object) }
func (s *store[T]) Resync() error        { return nil }

func (s *store[T]) Update(object any) error {
	i := object.(*item[T])
	s.keys[i.key] = struct{}{}
	s.Lock.Lock()
	defer s.Lock.Unlock()
	s.Put(i.key, i.value)
	return nil
}

func (s *store[T]) Delete(object any) error {
	i := object.(*item[T])
	delete(s.keys, i.key)
	s.Lock.Lock()
	defer s.Lock.Unlock()
	s.Put(i.key, i.value) // the final state may hold news, such as a kill
	s.Remove(i.key)
	return nil
}

func (s *store[T]) Replace(objects []any, _ string) error {
	gone := s.keys
	s.keys = make(map[Key]struct{}, len(objects))
	s.Lock.Lock()
	defer s.Lock.Unlock()
	for _, object := range objects {
		i := object.(*item[T])
		s.keys[i.key] = struct{}{}
		delete(gone, i.key)
		s.Put(i.key, i.value)
	}
	for key := range gone {
		s.Remove(key)
	}
	s.closeOnce.Do(func() { close(s.synced) })
	return nil
}
