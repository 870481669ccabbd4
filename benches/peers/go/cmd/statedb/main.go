// Command statedb takes one measurement of Cilium's StateDB: one table with its primary index.
package main

import (
	"github.com/cilium/statedb"
	"github.com/cilium/statedb/index"

	"peers/workload"
)

type object = workload.Object

func main() {
	workload.Serve(func(_, name string, keys, events int) (float64, uint64) {
		return workload.OnStore(newStore, name, keys, events)
	})
}

type store struct {
	db    *statedb.DB
	table statedb.RWTable[*object]
}

func newStore() workload.Store {
	byKey := statedb.Index[*object, string]{
		Name: "key",
		FromObject: func(o *object) index.KeySet {
			return index.NewKeySet(index.String(o.Namespace + "/" + o.Name))
		},
		FromKey: index.String,
		Unique:  true,
	}
	header := func() []string { return []string{"Name"} }
	row := func(o *object) []string { return []string{o.Name} }
	db := statedb.New()
	return store{db, workload.Must(statedb.NewTableAny(db, "objects", header, row, byKey))}
}

func (s store) Update(objects ...*object) {
	txn := s.db.WriteTxn(s.table)
	for _, o := range objects {
		_, _, err := s.table.Insert(txn, o)
		workload.Check(err)
	}
	txn.Commit()
}

func (s store) List() []any {
	txn := s.db.ReadTxn()
	list := make([]any, 0, s.table.NumObjects(txn))
	for o := range s.table.All(txn) {
		list = append(list, o)
	}
	return list
}

func (s store) Snapshot() any { return s.db.ReadTxn() }
