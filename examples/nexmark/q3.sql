-- Who in three states is selling in one category.
SELECT p.name, p.city, p.state, a.id
FROM auction AS a JOIN person AS p ON p.id = a.seller
WHERE a.category = 10 AND upper(p.state) IN ('OR', 'ID', 'CA')
